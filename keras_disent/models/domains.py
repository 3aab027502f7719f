"""The two domains of an adaptation task, by name and by index."""

SOURCE, TARGET = 0, 1
DOMAINS = {"source": SOURCE, "target": TARGET}
DOMAIN_NAMES = {index: name for name, index in DOMAINS.items()}
