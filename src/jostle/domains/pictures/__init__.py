"""Pictures and other 8-bit data: their files, their preprocessing, and threats such as rotation."""
