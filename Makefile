PYTHON ?= python3

caption: .venv/ready
	@.venv/bin/python sample.py --checkpoint assets/everyday.pt --image assets/example.jpg --steps 10 --trace

# The tests' models are small, so a process for each core is quicker than a thread for each.
test: .venv/ready-to-test
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest -q -rsfE -n auto --maxprocesses 4 --dist loadfile $(FLAGS)

.venv/ready: requirements.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -r requirements.txt
	touch $@

.venv/ready-to-test: .venv/ready
	.venv/bin/python -m pip install -q "pytest>=8.2" pytest-xdist hypothesis setuptools
	touch $@

.PHONY: caption test
