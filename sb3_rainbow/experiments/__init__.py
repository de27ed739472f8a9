"""The command line, run folders, studies and reports. Nothing else in the package imports this."""
