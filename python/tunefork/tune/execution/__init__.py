"""How trials are placed on machines."""
