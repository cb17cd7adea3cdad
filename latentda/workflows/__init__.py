"""What users come to do: calibrate, forecast, evaluate and place sensors."""
