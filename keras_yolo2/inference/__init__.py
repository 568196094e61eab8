"""From weights and pictures to boxes."""
