"""Ways to run the two apps. Every private Flower import lives here."""
