// The providers' own packages.  Reads {sign: [...], verify: [...]} and writes their answers.
import { readFileSync } from "node:fs";
import * as octokit from "@octokit/webhooks-methods";
import "@shopify/shopify-api/adapters/web-api";
import { ApiVersion, LogSeverity, shopifyApi } from "@shopify/shopify-api";
import bolt from "@slack/bolt";
import mercadopago from "mercadopago";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";

const signers = {
  stripe: ({ body, secret }) => ({
    "Stripe-Signature": Stripe.webhooks.generateTestHeaderString({ payload: body, secret }),
  }),
  standard: ({ body, secret, id }) => {
    const now = new Date();
    return {
      "webhook-id": id,
      "webhook-timestamp": String(Math.floor(now / 1000)),
      "webhook-signature": new Webhook(secret).sign(id, now, body),
    };
  },
  github: async ({ body, secret, id }) => ({
    "X-GitHub-Delivery": id,
    "X-Hub-Signature-256": await octokit.sign(secret, body),
  }),
};

const verifiers = {
  shopify: async ({ body, secret, headers }) => {
    const shopify = shopifyApi({
      apiKey: "key", apiSecretKey: secret, hostName: "localhost", isEmbeddedApp: false,
      apiVersion: Object.values(ApiVersion)[0], logger: { level: LogSeverity.Error },
    });
    const rawRequest = new Request("http://localhost/", { method: "POST", headers });
    return (await shopify.webhooks.validate({ rawBody: body, rawRequest })).valid;
  },
  slack: ({ body, secret, headers }) =>
    bolt.isValidSlackRequest({ signingSecret: secret, body, headers }),
  mercadopago: ({ secret, headers, query }) => {
    try {
      mercadopago.WebhookSignatureValidator.validate({
        secret, xSignature: headers["x-signature"], xRequestId: headers["x-request-id"],
        dataId: new URLSearchParams(query).get("data.id"),
      });
      return true;
    } catch (error) {
      if (error instanceof mercadopago.InvalidWebhookSignatureError) return false;
      throw error;
    }
  },
};

const { sign = [], verify = [] } = JSON.parse(readFileSync(0, "utf8"));
console.log(JSON.stringify(await Promise.all([
  ...sign.map((delivery) => signers[delivery.provider](delivery)),
  ...verify.map((delivery) => verifiers[delivery.provider](delivery)),
])));
