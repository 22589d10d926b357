"""Goal in, validated plan out."""
