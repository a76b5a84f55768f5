"""Drawing. Figures are made without pyplot, so that no global state or backend is involved."""
