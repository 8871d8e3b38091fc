//! Functions of doubles.

use std::f64::consts::{E, PI, TAU};

use datafusion_spark::function::math as spark;
use rand::Rng;

use crate::bind::Kernel;
use crate::scalar::prelude::*;

pub const FUNCTIONS: &[Function] = &[
    function("pi()", "π.", |_| Ok(lit(PI))),
    function("e()", "Euler's number.", |_| Ok(lit(E))),
    function("sqrt(x)", "The square root.", |c| total(c, f64::sqrt)),
    function("cbrt(x)", "The cube root.", |c| total(c, f64::cbrt)),
    function("exp(x)", "e to the power of `x`.", |c| total(c, f64::exp)),
    function("expm1(x)", "`exp(x) - 1`.", |c| total(c, f64::exp_m1)),
    function("pow|power(x, y)", "`x` to the power of `y`.", |c| {
        binary(c, |x, y| Some(x.powf(y)))
    }),
    function(
        "ln(x)",
        "The natural logarithm; NULL unless `x` is positive.",
        |c| partial(c, |x| positive(x).map(f64::ln)),
    ),
    function(
        "log(x[, y])",
        "`ln(x)`, or the logarithm of `y` to the base `x`.",
        |c| match c.len() {
            1 => c.other("ln", vec![c.arg(0)]),
            _ => binary(c, |base, x| Some(positive(x)?.ln() / positive(base)?.ln())),
        },
    ),
    function("log10(x)", "The logarithm to the base 10.", |c| {
        partial(c, |x| positive(x).map(f64::log10))
    }),
    function("log2(x)", "The logarithm to the base 2.", |c| {
        partial(c, |x| positive(x).map(f64::log2))
    }),
    function("log1p(x)", "`ln(1 + x)`.", |c| {
        partial(c, |x| positive(x + 1.0).map(|_| x.ln_1p()))
    }),
    function("sign|signum(x)", "-1.0, 0.0 or 1.0.", |c| {
        total(c, |x| if x == 0.0 { x } else { x.signum() })
    }),
    function(
        "rint(x)",
        "The nearest whole DOUBLE, with halves to even.",
        |c| total(c, f64::round_ties_even),
    ),
    function("sin(x)", "The sine.", |c| total(c, f64::sin)),
    function("cos(x)", "The cosine.", |c| total(c, f64::cos)),
    function("tan(x)", "The tangent.", |c| total(c, f64::tan)),
    function("cot(x)", "The cotangent.", |c| {
        total(c, |x| x.tan().recip())
    }),
    function("sec(x)", "The secant.", |c| total(c, |x| x.cos().recip())),
    function("csc(x)", "The cosecant.", |c| total(c, |x| x.sin().recip())),
    function("asin(x)", "The inverse sine.", |c| total(c, f64::asin)),
    function("acos(x)", "The inverse cosine.", |c| total(c, f64::acos)),
    function("atan(x)", "The inverse tangent.", |c| total(c, f64::atan)),
    function("atan2(y, x)", "The angle of the point (`x`, `y`).", |c| {
        binary(c, |y, x| Some((y + 0.0).atan2(x + 0.0)))
    }),
    function("sinh(x)", "The hyperbolic sine.", |c| total(c, f64::sinh)),
    function("cosh(x)", "The hyperbolic cosine.", |c| total(c, f64::cosh)),
    function("tanh(x)", "The hyperbolic tangent.", |c| {
        total(c, f64::tanh)
    }),
    function("asinh(x)", "The inverse hyperbolic sine.", |c| {
        total(c, f64::asinh)
    }),
    function("acosh(x)", "The inverse hyperbolic cosine.", |c| {
        total(c, f64::acosh)
    }),
    function("atanh(x)", "The inverse hyperbolic tangent.", |c| {
        total(c, f64::atanh)
    }),
    function("degrees(radians)", "The angle in degrees.", |c| {
        total(c, f64::to_degrees)
    }),
    function("radians(degrees)", "The angle in radians.", |c| {
        total(c, f64::to_radians)
    }),
    function("hypot(x, y)", "`sqrt(x * x + y * y)`.", |c| {
        binary(c, |x, y| Some(x.hypot(y)))
    }),
    function(
        "factorial(n)",
        "The factorial; NULL outside 0 to 20.",
        |c| c.taking(&[INT])?.library(spark::factorial(), BIGINT),
    ),
    function(
        "width_bucket(x, min, max, buckets)",
        "Which of equal buckets `x` falls in, from 1.",
        |c| {
            c.taking(&[DOUBLE, DOUBLE, DOUBLE, BIGINT])?
                .library(spark::width_bucket(), BIGINT)
        },
    ),
    function("rand|random()", "A random number from 0 up to 1.", |c| {
        random(c, |uniform, _| uniform)
    }),
    function(
        "randn()",
        "A random number from the standard normal distribution.",
        |c| {
            random(c, |radius, angle| {
                (-2.0 * (1.0 - radius).ln()).sqrt() * (TAU * angle).cos()
            })
        },
    ),
];

/// NaN passes, so that it stays NaN.
fn positive(x: f64) -> Option<f64> {
    (x > 0.0 || x.is_nan()).then_some(x)
}

fn total(c: Call, compute: fn(f64) -> f64) -> Result<Expr> {
    partial(c, move |x| Some(compute(x)))
}

fn partial(c: Call, compute: impl Fn(f64) -> Option<f64> + Send + Sync + 'static) -> Result<Expr> {
    c.taking(&[DOUBLE])?.returning(DOUBLE, move |a| {
        let x = a.values::<f64>(0);
        a.numbers(|row| Ok(compute(x[row])))
    })
}

fn binary(c: Call, compute: fn(f64, f64) -> Option<f64>) -> Result<Expr> {
    c.taking(&[DOUBLE])?.returning(DOUBLE, move |a| {
        let (x, y) = (a.values::<f64>(0), a.values::<f64>(1));
        a.numbers(|row| Ok(compute(x[row], y[row])))
    })
}

fn random(c: Call, from_uniform: fn(f64, f64) -> f64) -> Result<Expr> {
    let run = move |a: &mut Args| {
        let mut source = rand::rng();
        a.numbers(|_| Ok(Some(from_uniform(source.random(), source.random()))))
    };
    Ok(Kernel::new(c.name, DOUBLE, c.timezone, Box::new(run))
        .volatile()
        .call(Vec::new()))
}
