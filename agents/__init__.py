"""All that touches Gymnasium or torch. Knows no database."""
