# How far off `vprobe assess` is. From the repository's root: make -f reports/assessing/Makefile WORK=FOLDER
# WORK gets the data and the weights. The zoos of ../real-data train as they are needed.
WORK ?= results/assessing
SHARED ?= ../shared
HERE := $(abspath reports/assessing)
FILES := $(abspath $(SHARED))
ZOOS = recipes tabular repeated census-networks census-trees text words public vgg-zoo nin-zoo

.PHONY: all train models labels tables

all: train models labels tables

train:
	python $(HERE)/../choosing/data.py $(FILES) $(WORK)
	vprobe zoo fetch public-cifar10 --from $(FILES) --out $(WORK)/public
	cd $(WORK) && vprobe zoo train --grid $(HERE)/grids/recipes.toml --out recipes --no-measure
	cd $(WORK) && vprobe zoo train --grid $(HERE)/../choosing/grids/tabular.toml --out tabular --no-measure
	cd $(WORK) && vprobe zoo train --grid $(HERE)/../choosing/grids/noise.toml --out noise --no-measure
	cd $(WORK) && python $(HERE)/../choosing/text_zoo.py $(HERE)/grids/text.toml banking77-report text

models:
	cd $(WORK) && python $(HERE)/models.py $(FILES) . $(ZOOS)

labels:
	cd $(WORK) && python $(HERE)/labels.py $(FILES) .

tables:
	python $(HERE)/tables.py
