# The peers written in R. Each model maps a table (curve, t, y) and times to the mean and its
# standard error there. Usage:
#   Rscript peers.R time MODEL FOLDER    the same exchange of files as in contestants.py
#   Rscript peers.R bands MODEL FOLDER   fit each seed of readings.csv at the times in grid.csv

basis <- function(t) splines::bs(t, knots = 1:9 / 10, intercept = TRUE, Boundary.knots = c(0, 1))

models <- list(
  # 13 cubic B-splines and a random line, without the optional check of derivatives.
  "lme4" = function(data, grid) {
    data$spline <- unclass(basis(data$t))
    fit <- lme4::lmer(
      y ~ 0 + spline + (t | curve), data,
      control = lme4::lmerControl(calc.derivs = FALSE)
    )
    rows <- basis(grid)
    variance <- rowSums(rows %*% as.matrix(vcov(fit)) * rows)
    list(fit = rows %*% lme4::fixef(fit), se.fit = sqrt(variance))
  },
  "mgcv-fs" = function(data, grid) {
    k <- min(30, length(unique(data$t)) - 1)
    # mgcv always warns that this model has two smooths of t.
    fit <- suppressWarnings(mgcv::bam(
      y ~ s(t, bs = "cr", k = k) + s(t, curve, bs = "fs", k = 6, m = 1),
      data = data, discrete = TRUE, nthreads = threads
    ))
    at <- data.frame(t = grid, curve = data$curve[1])
    predict(fit, at, exclude = "s(t,curve)", se.fit = TRUE)
  },
  # An adaptive smooth, with no more than a random level for each curve.
  "mgcv-ad" = function(data, grid) {
    form <- y ~ s(t, bs = "ad") + s(curve, bs = "re")
    fit <- mgcv::bam(form, data = data, discrete = TRUE, nthreads = threads)
    predict(fit, data.frame(t = grid, curve = data$curve[1]), exclude = "s(curve)", se.fit = TRUE)
  },
  "mgcv-bam" = function(data, grid) {
    fit <- mgcv::bam(y ~ s(t, bs = "cr", k = 50), data = data, discrete = TRUE, nthreads = threads)
    predict(fit, data.frame(t = grid), se.fit = TRUE)
  },
  # The next two take readings that are named after their family. Where factors cross, each has
  # a random level.
  "glmer" = function(data, grid) {
    family <- intersect(c("binomial", "poisson"), names(data))
    data$y <- data[[family]]
    data$spline <- unclass(basis(data$t))
    form <- y ~ 0 + spline + (t | curve)
    if ("crossed" %in% names(data)) form <- update(form, ~ . + (1 | cluster) + (1 | crossed))
    fit <- lme4::glmer(form, data, family, control = lme4::glmerControl(calc.derivs = FALSE))
    rows <- basis(grid)
    variance <- rowSums(rows %*% as.matrix(vcov(fit)) * rows)
    list(fit = family(fit)$linkinv(rows %*% lme4::fixef(fit)), se.fit = sqrt(variance))
  },
  "bam-family" = function(data, grid) {
    family <- intersect(c("binomial", "poisson"), names(data))
    data$y <- data[[family]]
    factors <- intersect(c("curve", "cluster", "crossed"), names(data))
    data[factors] <- lapply(data[factors], factor)
    terms <- c('s(t, bs = "cr", k = 30)', sprintf('s(%s, bs = "re")', factors))
    fit <- mgcv::bam(reformulate(terms, "y"), family, data, discrete = TRUE, nthreads = threads)
    at <- data.frame(t = grid, data[1, factors, drop = FALSE], row.names = NULL)
    predict(fit, at, "response", se.fit = TRUE, exclude = sprintf("s(%s)", factors))
  },
  # It offers no standard errors, so it is timed without them.
  "smooth.spline" = function(data, grid) {
    list(fit = predict(smooth.spline(data$t, data$y, keep.data = FALSE), grid)$y)
  }
)

read_doubles <- function(path) readBin(path, "double", file.size(path) / 8)

read_readings <- function(folder) {
  data <- data.frame(lapply(dir(folder, full.names = TRUE), read_doubles))
  names(data) <- dir(folder)
  if ("curve" %in% names(data)) data$curve <- factor(as.integer(data$curve))
  data
}

time_model <- function(model) {
  grid <- read_doubles("grid")
  model(read_readings("warm-up"), grid)
  data <- read_readings("data")
  gc()
  file.create("ready")
  seconds <- c()
  while (length(seconds) < 7 && sum(seconds) < 3) {
    start <- Sys.time()
    answer <- model(data, grid)
    seconds <- c(seconds, as.double(Sys.time() - start, units = "secs"))
  }
  writeBin(c(min(seconds), as.double(answer$fit)), "result")
}

write_bands <- function(model) {
  readings <- read.csv("readings.csv")
  grid <- read.csv("grid.csv")$t
  bands <- lapply(split(readings, readings$seed), function(data) {
    answer <- tryCatch(
      model(transform(data, curve = factor(curve)), grid),
      error = function(e) list(fit = NA, se.fit = NA)
    )
    data.frame(seed = data$seed[1], t = grid, estimate = c(answer$fit), sd = c(answer$se.fit))
  })
  write.csv(do.call(rbind, bands), "bands.csv", row.names = FALSE)
}

arguments <- commandArgs(trailingOnly = TRUE)
threads <- as.integer(Sys.getenv("OMP_NUM_THREADS", parallel::detectCores()))
setwd(arguments[3])
switch(arguments[1], time = time_model, bands = write_bands)(models[[arguments[2]]])
