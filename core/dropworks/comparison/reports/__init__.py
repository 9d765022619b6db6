"""A sweep's answer as a file that can be sent: HTML, Markdown, LaTeX or CSV."""
