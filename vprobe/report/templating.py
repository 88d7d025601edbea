"""HTML from the files in `templates`. Every value is escaped."""

import os


def rendered(template: str, **values: object) -> str:
    """Fill in a template. Jinja is imported here, since most commands write no page."""
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("vprobe.report"), autoescape=True, trim_blocks=True)
    environment.filters["file_name"] = os.path.basename
    return environment.get_template(template).render(**values)
