# The peers of nested.py. Usage: Rscript nested.R PEER FILE
# FILE has the columns t, y, curve and level_0, level_1, ..., with ids that never start again.
# It prints the seconds that the mean and its standard error took.

peers <- list(
  # A factor smooth for each level of clusters, and one for the curves.
  "mgcv" = function(data, levels) {
    smooths <- sprintf('s(t, %s, bs = "fs", k = %d, m = 1)', c(levels, "curve"), c(rep(10, length(levels)), 5))
    model <- reformulate(c('s(t, bs = "cr", k = 30)', smooths), "y")
    # mgcv always warns that this model has several smooths of t.
    fit <- suppressWarnings(mgcv::bam(model, data = data, discrete = TRUE, nthreads = threads))
    at <- data[!duplicated(data$t), ]
    predict(fit, at, exclude = sprintf("s(t,%s)", c(levels, "curve")), se.fit = TRUE)
  },
  # A random intercept for each level at each time, without the optional check of derivatives.
  "lme4" = function(data, levels) {
    model <- reformulate(sprintf("(1 | %s)", levels), "y")
    control <- lme4::lmerControl(calc.derivs = FALSE)
    lapply(split(data, data$t), function(now) {
      fit <- suppressMessages(lme4::lmer(model, now, control = control))
      c(lme4::fixef(fit), sqrt(vcov(fit)[1]))
    })
  }
)

arguments <- commandArgs(trailingOnly = TRUE)
threads <- as.integer(Sys.getenv("OMP_NUM_THREADS", parallel::detectCores()))
invisible(loadNamespace(arguments[1]))
data <- read.csv(arguments[2])
levels <- grep("^level_", names(data), value = TRUE)
data[c(levels, "curve")] <- lapply(data[c(levels, "curve")], factor)
warm_up <- data[data$t %in% unique(data$t)[1:2], ]
if (arguments[1] == "lme4") invisible(peers$lme4(warm_up, levels))
cat(system.time(peers[[arguments[1]]](data, levels))[["elapsed"]])
