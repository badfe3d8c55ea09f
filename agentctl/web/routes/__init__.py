"""The pages, and the routes of the API."""
