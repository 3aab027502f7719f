"""report.html: one module per section, and the templates that render them."""
