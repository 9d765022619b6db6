"""Reading folders and archives, and downloading files, whatever they hold."""
