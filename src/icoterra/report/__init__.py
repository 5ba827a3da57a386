"""Figures and tables, and the page that holds them."""
