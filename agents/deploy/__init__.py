"""Turns a trained agent into files that act without agentctl: ONNX, or plain SB3's."""
