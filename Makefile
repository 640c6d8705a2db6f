PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DEMO = --config docs/samples/demo.toml

.PHONY: run samples test test-reading lint reference

run: $(VENV)/.installed
	@mkdir -p demo/teach-spam demo/teach-ham demo/mail/cur demo/mail/new
	@echo 'Open the console with this link. `$(BIN)/spamfilter console $(DEMO)` prints another.'
	@$(BIN)/spamfilter console $(DEMO)
	@echo 'In another terminal, fill it with sample mail:'
	@echo '  make samples'
	@echo 'Or send a message. It lands in demo/mail/new, or as spam in demo/mail/.Junk/new:'
	@echo '  curl -sS smtp://127.0.0.1:10024 --mail-from a@example.org --mail-rcpt b@example.org -T docs/samples/ham.eml'
	@echo 'Teach one by putting it into demo/teach-spam or demo/teach-ham, and see what was learned:'
	@echo '  cp docs/samples/spam.eml demo/teach-spam/'
	@echo '  $(BIN)/spamfilter status $(DEMO)'
	@echo 'Metrics are at http://127.0.0.1:9825/metrics. Ctrl-C stops the daemon.'
	@exec $(BIN)/spamfilter serve $(DEMO)

samples:
	@$(PYTHON) docs/samples/fill_demo.py

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto

# Debian 12's own Python 3.11.2 has faults that later ones lack. It can use the wheels of any 3.11.
test-reading: $(VENV)/.installed-dev
	PYTHONPATH=$(CURDIR):$(abspath $(VENV))/lib/python3.11/site-packages /usr/bin/python3 -m pytest -q \
		$(patsubst %,tests/mail/test_%.py,alternatives decoding extract html links marking)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests fail if these files are out of date.
reference: $(VENV)/.installed
	$(BIN)/python -m tools.reference

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	@touch $@
