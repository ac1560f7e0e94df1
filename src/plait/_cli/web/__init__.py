"""The web page of ``plait view``."""
