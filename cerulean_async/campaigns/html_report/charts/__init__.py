"""The charts, each drawn with matplotlib and returned as SVG that can stand inside the page."""
