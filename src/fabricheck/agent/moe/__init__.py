"""The MoE dispatch and combine benchmark."""
