"""Other toolkits' architectures as settings of our families: one file for each layout."""
