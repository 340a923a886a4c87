"""Writers that turn tables into text for a terminal, Markdown, LaTeX, CSV and HTML."""
