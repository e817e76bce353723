"""The format, codec and registry plugins, called directly."""
