"""Files that users write or save: sweep files, results, and problems from other tools."""
