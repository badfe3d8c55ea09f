"""Prioritized replay (Schaul et al., 2016), on SB3's own replay buffers."""
