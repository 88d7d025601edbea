"""Statistics as Markdown, LaTeX, CSV, HTML and plots. Nothing here imports torch."""
