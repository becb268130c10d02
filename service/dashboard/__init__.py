"""The dashboard and report.html: pages that are rendered here, with charts that Plotly draws in the browser."""
