"""Callbacks: documents in, scores, atoms, pictures and messages out."""
