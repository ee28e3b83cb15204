"""Drawing numbers that are already computed. Importing a module here loads matplotlib."""
