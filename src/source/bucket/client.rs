//! A client for each kind of store, set up from the environment.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, Result, RetryConfig};

use crate::source::Request;

/// A request that fails for a passing reason is repeated for this long. S3 answers 503 while it scales up.
const PATIENCE: Duration = Duration::from_secs(60);
/// More than fit in that time.
const MAX_RETRIES: usize = 1000;
/// Each pause is drawn at random, up to three times the one before.
const BACKOFF: BackoffConfig =
    BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(5), base: 3.0 };

const CLIENT: [(ClientConfigKey, &str); 3] = [
    // Only an endpoint that is spelled with http:// goes without TLS.
    (ClientConfigKey::AllowHttp, "true"),
    // An object can be many gigabytes, so it is silence that counts, and not the time in all.
    (ClientConfigKey::Timeout, "1day"),
    (ClientConfigKey::ReadTimeout, "30s"),
];

/// What the user should check if the store of `url` fails.
pub(super) fn settings(url: &str) -> &'static str {
    match url.get(..2) {
        Some("gs") => "the bucket, and GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT",
        Some("az") => "the container, AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or another credential",
        _ => {
            "the bucket, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and --s3-endpoint if the store is \
             not Amazon's"
        }
    }
}

pub(super) fn build(scheme: &str, bucket: &str, request: &Request<'_>) -> Result<Arc<dyn ObjectStore>> {
    if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        return unusable("a bucket's name has only letters, digits, dots and dashes");
    }
    let max_retries = if request.is_hurried { 0 } else { MAX_RETRIES };
    let retry = RetryConfig { max_retries, retry_timeout: PATIENCE, backoff: BACKOFF };
    Ok(match scheme {
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry);
            let builder =
                CLIENT.iter().fold(builder, |it, &(key, to)| it.with_config(GoogleConfigKey::Client(key), to));
            check_endpoint(builder.get_config_value(&GoogleConfigKey::BaseUrl))?;
            Arc::new(builder.build()?)
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_container_name(bucket).with_retry(retry);
            let builder = CLIENT.iter().fold(builder, |it, &(key, to)| it.with_config(AzureConfigKey::Client(key), to));
            check_endpoint(builder.get_config_value(&AzureConfigKey::Endpoint))?;
            Arc::new(builder.build()?)
        }
        _ => {
            let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
            let own = request.s3_endpoint.map(|endpoint| (AmazonS3ConfigKey::S3Endpoint, endpoint));
            let all = CLIENT.into_iter().map(|(key, to)| (AmazonS3ConfigKey::Client(key), to)).chain(own);
            let builder = all.fold(builder, |it, (key, to)| it.with_config(key, to));
            let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
            check_endpoint(endpoints.iter().find_map(|key| builder.get_config_value(key)))?;
            Arc::new(builder.build()?)
        }
    })
}

/// The client would panic at its first request.
fn check_endpoint(endpoint: Option<String>) -> Result<()> {
    let is_plain = |url: url::Url| url.scheme().starts_with("http") && url.password().is_none();
    let is_url =
        |text: String| url::Url::parse(&text).is_ok_and(is_plain) && text.bytes().all(|it| it.is_ascii_graphic());
    match endpoint.is_none_or(is_url) {
        true => Ok(()),
        false => unusable("the endpoint must be a URL with https:// or http://, and no password"),
    }
}

fn unusable<T>(why: &str) -> Result<T> {
    Err(object_store::Error::Generic { store: "bucket", source: why.into() })
}
