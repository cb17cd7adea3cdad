"""The methods of assimilation, a module each."""
