"""The pages: shells that the browser fills from the REST API, and the login."""
