"""Parsing and evaluation of questions, expressions and claims."""
