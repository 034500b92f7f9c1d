"""Opens files, folders and tables of any supported format as a stream of rows."""
