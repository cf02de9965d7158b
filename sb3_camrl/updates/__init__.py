"""SAC's and PPO's gradient steps, each written once in plain torch, for K networks that serve T tasks each."""
