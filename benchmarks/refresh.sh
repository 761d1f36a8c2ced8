#!/usr/bin/env bash
# Measures results/h100/ again on an H100, a file a stock config, and makes the shipped table from it.
# The assorted layers are measured too, and stay out of the table. Then it writes the manual's figures and picture.
# Those of whole models come from benchmarks/models.csv, which benchmarks/models.py measures.
set -euo pipefail
cd "$(dirname "$0")/.."
for config in configs/*.yaml; do
  name=$(basename "$config" .yaml)
  case $name in hard_*) continue ;; esac
  convbench sweep "$config" -o "results/h100/$name.csv"
  case $name in *_fused | *gradients | transposed | channels_first) continue ;; esac
  convbench sweep "$config" --no-dependent-launch -o "results/h100-no-dependent-launch/$name.csv"
done
convbench tune results/h100/*.csv --export convbench/library/h100.json
convbench sweep benchmarks/assorted/layers.csv -o benchmarks/assorted/h100.csv
convbench sweep benchmarks/assorted/gradient_layers.csv -o benchmarks/assorted/h100_gradients.csv
python benchmarks/figures.py
python benchmarks/picture.py
