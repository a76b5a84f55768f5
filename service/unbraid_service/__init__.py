"""The server: routes, records, the store, the cluster, web pages and the command line."""
