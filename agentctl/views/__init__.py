"""Shows what the store holds: as tables, trees and progress, or as JSON and CSV."""
