FLEET := $(call environment,fleet,tests/fleet/environment.yml)
$(FLEET)/.installed: FILE = tests/fleet/environment.yml

# Stands in for the image's base. Without root or apt, the tests that need it are skipped.
SUITE := $(shell grep -Po '^FROM debian:\K\w+' Dockerfile)
DEBIAN := $(if $(shell unshare --mount true 2>/dev/null && command -v apt-get),$(CACHE)/debian-$(SUITE))

.PHONY: test-fleet bench-fleet soak

test-fleet: build $(FLEET)/.installed $(CAFFE2)/.installed $(DEBIAN) from-apt
	PATH=$(FLEET)/bin:$(FROM_APT)/bin:$$PATH KERF_CAFFE2_PYTHON=$(CAFFE2)/bin/python KERF_DEBIAN=$(DEBIAN) \
	  $(FLEET)/bin/python -m pytest tests/fleet $(PYTEST_ARGS)

bench-fleet: build $(FLEET)/.installed
	PATH=$(FLEET)/bin:$$PATH PYTHONPATH=tests:tests/ort $(FLEET)/bin/python tests/fleet/measure.py

# In a mount namespace of its own, where it can have small disks.
soak: build $(FLEET)/.installed
	PATH=$(FLEET)/bin:$$PATH PYTHONPATH=tests:tests/ort:tests/fleet \
	  unshare --map-root-user --mount $(FLEET)/bin/python tests/soak/main.py $(SITES)

$(CACHE)/debian-$(SUITE): | from-apt
	rm -rf --one-file-system $@.new
	PATH=$(FROM_APT)/bin:$$PATH unshare --mount debootstrap --variant=minbase $(SUITE) $@.new >/dev/null
	mv $@.new $@
