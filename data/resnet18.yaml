format: 1
title: ResNet-18, pretrained on ImageNet-1k
licence: Apache 2.0
citation: Wightman, Touvron and Jégou (2021), ResNet strikes back
hub:
  name: timm/resnet18.a1_in1k
  sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
