# `make docs` first gathers the pages, and what they link to, in build/pages.
site_name: vprobe
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [docs/site.css]
markdown_extensions: [tables, pymdownx.superfences]
validation:
  anchors: warn
  nav: {omitted_files: ignore}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, heading_level: 3, show_source: false, filters: ["!^_"]}
nav:
  - Overview: README.md
  - docs/tutorial.md
  - docs/trust.md
  - docs/glossary.md
  - Measuring:
      - docs/guides/zoo.md
      - docs/guides/new-measure.md
      - docs/guides/dib.md
  - Choosing:
      - docs/guides/choosing.md
      - docs/guides/assessing.md
      - docs/guides/asking.md
      - docs/guides/evidence.md
      - docs/guides/groups.md
      - docs/guides/in-the-loop.md
  - Your models:
      - docs/guides/tables.md
      - docs/guides/text.md
      - docs/guides/other-models.md
      - docs/gpu.md
  - Reference:
      - docs/reference/python.md
      - docs/reference/checkpoints.md
      - docs/reference/data.md
      - docs/reference/plans.md
      - docs/reference/stand-ins.md
      - docs/reference/measures.md
      - docs/reference/method.md
      - docs/reference/statistics.md
      - docs/reference/formats.md
      - docs/reference/performance.md
      - docs/reference/architecture.md
  - reports/README.md
  - CHANGELOG.md
  - CONTRIBUTING.md
