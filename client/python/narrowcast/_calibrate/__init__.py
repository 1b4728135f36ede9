"""narrowcast-calibrate. All but its command needs torch, transformers and accelerate."""
