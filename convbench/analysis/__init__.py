"""Verdicts and summaries drawn from results. Needs no GPU."""
