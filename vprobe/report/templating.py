"""Pages from the files in `templates`. Whatever is put into one stays text."""


def rendered(template: str, **values: object) -> str:
    """Jinja is imported here, since most commands write no page."""
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("vprobe.report"), autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(**values)
