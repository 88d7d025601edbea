# Every report, with the command that makes it. Run from the repository's root: make -f reports/Makefile RULE
# A zoo's records are committed, so to train it again, delete its runs folder first.
SHARED ?= ../shared
# FROM="--from DIR" takes local copies of the public models.
DEVELOPMENT = reports/vgg-zoo/records reports/nin-zoo/records reports/develop-augmented/runs reports/develop-mlp/runs
REPORT = reports/report-resnet/runs reports/report-mlp/runs

AUTHORS = --column train_accuracy=train_accuracy_toagg --column test_accuracy=test_accuracy_toagg \
	--column train_loss=-train_loglike_toagg --column test_loss=-test_loglike_toagg \
	--column V=-train_d_H_Q_xCz_toagg --column sharpness=train_sharp_mag_toagg
LABEL = sed -i "1i Recomputed from the authors' published per-model results, not from models trained here.\n"
SMALL = --data cifar10 --train-size 2000 --normalize cifar10 --measures all
HEADS = train_accuracy,test_accuracy,accuracy_gap,v_minimality,worst_case_train_accuracy,worst_case_gap

OTHERS = dziugaite curvature margins db_mixup frobenius_product gi_score gi_score_intra nc1 pac_bayes \
	pac_bayes_magnitude rankme spectral_product v_description_length v_minimality_minus \
	v_minimality_noiseless v_sufficiency weightwatcher_alpha

.PHONY: public public-tables paper small-zoos zoos tables dib dib-tables

public:
	vprobe zoo fetch public-cifar10 $(FROM)
	vprobe measure public-cifar10 --measures default,v_information_lost --out reports/public-cifar10
	vprobe measure public-cifar10 --measures "$$(echo $(OTHERS) | tr ' ' ,)" --quick --out reports/public-cifar10

public-tables:
	vprobe correlate reports/public-cifar10 --by family --reference gap_score \
		--out reports/leaderboard/public-cifar10.md --out reports/leaderboard/public-cifar10.html

paper:
	vprobe correlate $(SHARED)/tables/nin-sweep.csv $(AUTHORS) \
		--column V-=-train_d_H_Qm_xCz_toagg --column V+=-train_d_H_Qp_xCz_toagg \
		--column entropy=train_y_pred_ent_toagg --column path_norm=train_path_norm_toagg \
		--column gradient_variance=train_var_grad_toagg \
		--measures V,V-,V+,entropy,path_norm,gradient_variance,sharpness --hparams datasize,lr,dropout,encoder,zdim \
		--max-train-loss 0.01 --test-size 10000 --out reports/paper/table2.md --plots reports/paper/plots
	for limit in 0.01 0.02; do \
		vprobe correlate $(foreach axis,weight-decay z-dim vib lr dropout,$(SHARED)/tables/one-axis-$(axis).csv) \
			$(AUTHORS) --measures V,sharpness --by source --max-train-loss $$limit \
			--out reports/paper/table4-below-$$limit.md; \
	done
	$(LABEL) reports/paper/*.md

small-zoos:
	vprobe measure $(SHARED)/nin-zoo --model $(SHARED)/nin-zoo/nets.py:Nin $(SMALL) --out reports/nin-zoo/records
	vprobe measure $(SHARED)/vgg-zoo --model $(SHARED)/vgg-zoo/nets.py:Vgg $(SMALL) --out reports/vgg-zoo/records \
		--quick --set v_minimality.repeats=1 --set v_minimality_noiseless.repeats=1 --set v_sufficiency.repeats=1

zoos:
	for grid in jiang-mini develop-augmented develop-mlp report-resnet report-mlp; do \
		vprobe zoo train --grid $$grid --out reports/$$grid/runs; \
	done
	for runs in $(REPORT); do vprobe measure $$runs --measures v_minimality --probe-width 8 --out $$runs/narrow; done

tables:
	vprobe correlate reports/nin-zoo/records --max-train-loss 0.03 --out reports/nin-zoo/table2.md
	vprobe correlate reports/jiang-mini/runs --out reports/jiang-mini/table2.md --out reports/jiang-mini/report.html \
		--models reports/jiang-mini/models.csv
	vprobe correlate $(REPORT) --by source --out reports/leaderboard/report-zoos.md --out reports/leaderboard/report-zoos.html
	vprobe correlate $(wordlist 1,2,$(DEVELOPMENT)) --by source --max-train-loss 0.03 \
		--out reports/leaderboard/development-small-zoos.md
	vprobe correlate $(wordlist 3,4,$(DEVELOPMENT)) --by source --out reports/leaderboard/development-trained-here.md

dib:
	for name in beta mnist sufficiency; do \
		vprobe zoo train --grid dib-$$name-mini --out reports/dib-$$name/runs; \
	done
	vprobe zoo train --grid dib-regularizers-10k --out reports/dib-regularizers/runs
	vprobe zoo train --grid dib-check --out reports/dib-check/runs

dib-tables:
	vprobe zoo summary reports/dib-check/runs --by regularizer --columns train_accuracy,test_accuracy,v_minimality \
		--out reports/dib-check/table.md
	vprobe zoo summary reports/dib-beta/runs --by beta --out reports/dib-beta/table.md --out reports/dib-beta/plot.png \
		--columns v_minimality,worst_case_gap,digit_test_accuracy,train_accuracy,worst_case_train_accuracy,digit_train_accuracy
	vprobe zoo summary reports/dib-regularizers/runs --by regularizer,beta,stochastic,dropout \
		--columns $(HEADS),worst_case_test_accuracy --out reports/dib-regularizers/table.md
	vprobe zoo summary reports/dib-mnist/runs --by regularizer,stochastic,dropout,weight_decay \
		--columns train_accuracy,test_accuracy --out reports/dib-mnist/table.md
	vprobe zoo summary reports/dib-sufficiency/runs --by head_width --out reports/dib-sufficiency/table.md \
		--columns width_1_train_loss,width_2_train_loss,width_4_train_loss,width_8_train_loss,width_16_train_loss
