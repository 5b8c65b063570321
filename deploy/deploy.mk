FLEET := $(call environment,fleet,tests/fleet/environment.yml)
$(FLEET)/.installed: FILE = tests/fleet/environment.yml

# Stands in for the image's base. Without root or debootstrap, the tests that need it are skipped.
SUITE := $(shell grep -Po '^FROM debian:\K\w+' Dockerfile)
DEBIAN := $(if $(shell test "$$(id -u)" = 0 && command -v debootstrap),$(CACHE)/debian-$(SUITE))

.PHONY: test-fleet bench-fleet

test-fleet: build $(FLEET)/.installed $(CAFFE2)/.installed $(DEBIAN)
	PATH=$(FLEET)/bin:$$PATH KERF_CAFFE2_PYTHON=$(CAFFE2)/bin/python KERF_DEBIAN=$(DEBIAN) \
	  $(FLEET)/bin/python -m pytest tests/fleet $(PYTEST_ARGS)

bench-fleet: build $(FLEET)/.installed
	PATH=$(FLEET)/bin:$$PATH PYTHONPATH=tests:tests/ort $(FLEET)/bin/python tests/fleet/measure.py

$(CACHE)/debian-$(SUITE):
	rm -rf --one-file-system $@.new
	mkdir -p $(CACHE)
	unshare --mount debootstrap --variant=minbase $(SUITE) $@.new >/dev/null
	mv $@.new $@
