"""The networks. Each family is one file that ends in its registered builders."""
