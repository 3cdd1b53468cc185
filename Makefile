PYTHON ?= python3

caption: .venv/ready
	@.venv/bin/python sample.py --image assets/example.jpg --steps 10 --trace

test: .venv/ready
	.venv/bin/python -m pip install -q pytest hypothesis setuptools
	.venv/bin/python -m pytest -q -rs

.venv/ready: requirements.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -r requirements.txt
	touch $@

.PHONY: caption test
