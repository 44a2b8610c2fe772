package admission

import "slices"

// The files through which a container trusts its authority. They are in memory, so a read-only root can have them and no snapshot does.
const (
	authorityPath = "/dev/shm/.sallyport/authority.pem"
	bundlePath    = "/dev/shm/.sallyport/bundle.pem"
	javaStorePath = "/dev/shm/.sallyport/cacerts"
	aptConfigPath = "/dev/shm/.sallyport/apt.conf"
	wgetrcPath    = "/dev/shm/.sallyport/wgetrc"
)

// javaTrustOption comes before any option that was given, which therefore wins.
const javaTrustOption = "-Djavax.net.ssl.trustStore=" + javaStorePath

// Each of these variables names a PEM file.
var (
	// replacingVariables take the place of a program's own roots.
	replacingVariables = []string{
		"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS",
	}
	// addingVariables add to them.
	addingVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
	// overridingVariables win over one of the others, so they matter only if the image sets them.
	overridingVariables = []string{"npm_config_cafile", "NPM_CONFIG_CAFILE", "NIX_SSL_CERT_FILE"}
)

// trustVariables point programs at the container's authority. The files that the image's own variables name are in the
// bundle, so those variables are replaced. A caller's are not: their files may not exist yet, and may be meant to narrow trust.
func trustVariables(image, given map[string]string) map[string]string {
	env := map[string]string{}
	for _, name := range replacingVariables {
		env[name] = bundlePath
	}
	for _, name := range addingVariables {
		env[name] = authorityPath
	}
	for name := range imageTrustFiles(image) {
		env[name] = bundlePath
	}
	for name, path := range map[string]string{"APT_CONFIG": aptConfigPath, "SYSTEM_WGETRC": wgetrcPath} {
		if given[name] == "" {
			env[name] = path
		}
	}
	for name := range env {
		// Docker clients that copy a container pass the image's variables as their own.
		if value, set := given[name]; set && value != image[name] {
			env[name] = value
		}
	}
	return env
}

// imageTrustFiles returns the PEM files that an image's variables name, by variable.
func imageTrustFiles(image map[string]string) map[string]string {
	files := map[string]string{}
	for _, name := range slices.Concat(replacingVariables, addingVariables, overridingVariables) {
		if image[name] != "" {
			files[name] = image[name]
		}
	}
	return files
}
