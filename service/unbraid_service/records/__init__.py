"""What users can do, with who may do it. The API, the web pages and the CLI all call this."""
